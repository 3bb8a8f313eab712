"""Commands that delete containers' data, virtual machines and what runs in clusters."""

import re
from collections.abc import Sequence

from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, subcommand
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options

# Stands for the output of a command that lists every container or image.
EVERY_ONE = f"{UNKNOWN}every{UNKNOWN}"

_ENGINES = ("docker", "podman", "nerdctl")
_ENGINE_VALUED = "H c host context config file p project-name profile env-file filter"
_KUBE_VALUED = "n l o f k s namespace context kubeconfig selector cluster filename server kube-context grace-period"
# A controller makes these again, or they hold nothing that lasts.
_SHORT_LIVED = re.compile(r"(?:po|pods?|jobs?)(?:/.*)?")
_VOLUMES = "delete containers' volumes"
_CLUSTER = "delete a cluster or what runs in it"
_MACHINE = "delete a virtual machine or its disks"


def lists_everything(name: str, args: Sequence[str]) -> bool:
    """Whether a command lists all containers or images, with no filter."""
    if name not in _ENGINES:
        return False
    flags, words = options(args)
    lists = words[:1] in (["ps"], ["images"]) or words in (["container", "ls"], ["image", "ls"])
    return lists and bool(flags.keys() & {"q", "quiet"}) and not flags.keys() & {"f", "filter"}


def _engine(call: CommandCall) -> str | None:
    is_compose = call.name.endswith("-compose") or "compose" in call.args[:3]
    flags, words = options(call.args, f"f {_ENGINE_VALUED}" if is_compose else _ENGINE_VALUED)
    if call.only_looks:
        return None
    if is_compose:
        verb = words[1:2] if words[:1] == ["compose"] else words[:1]
        return _VOLUMES if verb in (["down"], ["rm"]) and flags.keys() & {"v", "volumes"} else None
    match words:
        case ["volume", "rm" | "remove" | "prune", *_] | ["system", "reset"]:
            return _VOLUMES
        case ["system", "prune", *_] if "volumes" in flags:
            return _VOLUMES
        case ["system" | "image", "prune", *_] if flags.keys() & {"a", "all"}:
            return "delete every unused image"
        case ["stack" | "service" | "secret" | "node", "rm" | "remove", *_] | ["swarm", "leave"]:
            return _CLUSTER
        case ["rm" | "rmi" | "kill" | "stop", *names] | ["container" | "image", "rm" | "kill" | "stop", *names]:
            return (
                "stop or remove every container or image" if EVERY_ONE in names or flags.keys() & {"a", "all"} else None
            )
    return None


def _kubectl(call: CommandCall) -> str | None:
    flags, words = options(call.args, _KUBE_VALUED)
    if call.only_looks:
        return None
    match words:
        case ["delete", kind, *_] if _SHORT_LIVED.fullmatch(kind):
            return _CLUSTER if flags.keys() & {"all", "A", "all-namespaces"} else None
        case ["delete" | "drain", *_]:
            return _CLUSTER
        case ["replace", *_] if "force" in flags:
            return _CLUSTER
        case ["apply", *_] if "prune" in flags:
            return _CLUSTER
    return None


RULES: dict[str, Rule] = {
    **dict.fromkeys([*_ENGINES, "docker-compose", "podman-compose"], _engine),
    **dict.fromkeys(["kubectl", "oc"], _kubectl),
    **dict.fromkeys(["kind", "minikube", "k3d"], subcommand("(cluster )?delete", _CLUSTER, "p profile")),
    **dict.fromkeys(["kubeadm", "talosctl", "microk8s"], subcommand("reset", _CLUSTER, "n nodes")),
    **dict.fromkeys(["lxc", "incus", "multipass"], subcommand("(storage (volume )?)?(delete|purge)", _MACHINE)),
    **dict.fromkeys(["vagrant", "qm", "pct"], subcommand("destroy", _MACHINE)),
    **dict.fromkeys(["VBoxManage", "vboxmanage"], subcommand("unregistervm", _MACHINE)),
    "argocd": subcommand("(app|cluster|proj) (delete|rm)", _CLUSTER),
    "flux": subcommand("delete|uninstall", _CLUSTER, _KUBE_VALUED),
    "helm": subcommand("uninstall|delete|del|un", _CLUSTER, _KUBE_VALUED),
    "helmfile": subcommand("destroy|delete", _CLUSTER, "e f environment file"),
    "nomad": subcommand("namespace delete|volume delete", _CLUSTER),
    "virsh": subcommand("destroy|undefine|vol-(delete|wipe)|pool-(delete|destroy)", _MACHINE, "c connect"),
}
