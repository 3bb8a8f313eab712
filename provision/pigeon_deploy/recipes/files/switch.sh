# Switches to a new generation, and back to the last good one if the new one is not healthy.
# It runs to its end even if the connection drops. This is a template: a doubled dollar is the shell's.
trap '' HUP PIPE
cd $settings || exit 1
exec 9<. && flock 9 || exit 1

restarts() { systemctl show --value -p NRestarts $name; }

start() {
    install -m 644 "$$1/$name.service" /etc/systemd/system/ && systemctl daemon-reload &&
        systemctl enable --quiet $name && systemctl restart $name || return 1
    deadline=$$(($$(date +%s) + 120)) too_many=$$(($$(restarts) + 2))
    until report=$$($health 2>&1 9<&-); do
        [ "$$(restarts)" -lt $$too_many ] && [ "$$(date +%s)" -lt $$deadline ] || return 1
        sleep 1
    done
}

# Keeps the good generation and the one before it, with their images.
prune() {
    for old in */; do
        [ "$$old" -ef good ] || [ "$$old" -ef previous ] || rm -r "$$old"
    done
    podman images --format '{{.Repository}}:{{.Tag}}' | grep '^$repository:' | while read -r image; do
        grep -qs "$${image#*:}" good/about.json previous/about.json || podman rmi "$$image" >/dev/null
    done
}

began=$$(date +%s)
if start $new; then
    if [ -e good ] && ! [ good -ef $new ]; then ln -sfn "$$(readlink good)" previous; fi
    ln -sfn $new good
    prune
    exit 0
fi

echo "The service did not become healthy. $$report"
journalctl --unit $name --since "@$$began" --output cat --no-pager --lines 30 | grep .
if [ -e good ] && ! [ good -ef $new ]; then
    if start good; then echo "The host went back to what it ran before."; else echo "Nor did the one before. $$report"; fi
fi
exit 1
