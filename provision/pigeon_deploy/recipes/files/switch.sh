# Switches to a new generation, and back to the last good one if the new one is not healthy.
# It runs to its end even if the connection drops. This is a template: a doubled dollar is the shell's.
trap '' HUP PIPE
cd $settings || exit 1
exec 9<. && flock 9 || exit 1

restarts() { systemctl show --value -p NRestarts $name; }

image_of() { sed 's/.*"image": "\([^"]*\)".*/\1/' "$$1/about.json"; }

start() {
    # podman does not sync an image that it loads, and after a power cut the unit must find all that it names.
    install -m 644 "$$1/$name.service" /etc/systemd/system/ && systemctl daemon-reload &&
        systemctl enable --quiet $name && sync && systemctl restart $name || return 1
    deadline=$$(($$(date +%s) + 300)) too_many=$$(($$(restarts) + 2))
    until report=$$($health 2>&1 9<&-); do
        [ "$$(restarts)" -lt $$too_many ] && [ "$$(date +%s)" -lt $$deadline ] || return 1
        sleep 1
    done
}

# Whether the good generation is the one installed, and has a ledger that the new image might migrate.
leaves_good_image() {
    [ -f $data/state/pigeon.db ] && cmp -s good/$name.service /etc/systemd/system/$name.service &&
        [ "$$(image_of good)" != "$$(image_of $new)" ]
}

# Stops the service, and copies its ledger to a folder that is named after its image. No link is followed.
copy_ledger() {
    systemctl stop $name && rm -rf $copies && install -d -o $user -m 700 $copies $copies/part &&
        cp -a $data/state/pigeon.db* $copies/part && sync && mv $copies/part "$copies/$$(image_of good)"
}

# Gives a generation's image the ledger that it left within the last hour, if a newer image has migrated it since.
restore_ledger() {
    image=$$(image_of "$$1")
    [ -n "$$(find "$copies/$$image" -maxdepth 0 -mmin -60 2>/dev/null)" ] || return 0
    systemctl stop $name
    podman --events-backend=none --runtime=runc run --rm --interactive --pull=never --network=none --no-healthcheck \
        --read-only --cap-drop=all --security-opt no-new-privileges --log-driver=none --entrypoint python3 \
        --volume $data/state:/state --volume $copies:/copies "$$image" \
        -I - /state/pigeon.db "/copies/$$image/pigeon.db" /copies/abandoned.db 9<&- <<'END' && rm -r "$copies/$$image"
$restore_script
END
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

if $is_rollback; then
    restore_ledger $new
elif leaves_good_image && ! copy_ledger; then
    rm -rf $copies
    systemctl start $name
    echo "The ledger could not be copied, so the host still runs what it ran before. Make room in $data."
    exit 1
fi

began=$$(date +%s)
if start $new; then
    if [ -e good ] && ! [ good -ef $new ]; then ln -sfn "$$(readlink good)" previous; fi
    ln -sfn $new good
    prune
    sync
    exit 0
fi

echo "The service did not become healthy. $$report"
journalctl --unit $name --since "@$$began" --output cat --no-pager --lines 30 | grep .
if [ -e good ] && ! [ good -ef $new ]; then
    restore_ledger good
    if start good; then echo "The host went back to what it ran before."; else echo "Nor did the one before. $$report"; fi
fi
exit 1
