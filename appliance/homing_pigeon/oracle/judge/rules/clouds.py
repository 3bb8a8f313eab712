"""Commands that delete cloud resources, stored objects, secrets and published packages."""

import re

from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, subcommand
from homing_pigeon.oracle.syntax.invocation import options

_RESOURCES = "delete cloud resources"
_OBJECTS = "delete stored objects"
_STACK = "destroy deployed infrastructure"
# These tools all take a path of nouns and then a verb, so one rule serves them, and commands that they gain later.
_NOUN_VERB_TOOLS = """
    az gcloud doctl hcloud linode-cli vultr-cli scw oci ibmcloud openstack civo exo eksctl kops fly flyctl heroku vercel
    netlify railway wrangler firebase supabase pscale neonctl turso atlas databricks
""".split()  # noqa: SIM905
_DELETES = re.compile(r"(?:[\w-]+:)*(?:(?:delete|destroy|terminate|purge)(?:-[\w-]+)?|remove|rm|reset|unset)")
_READS = ("list", "ls", "show", "describe", "get", "create", "logs", "run", "ssh", "deploy", "set", "add")
_LOCAL_SETTINGS = ("config", "components", "extension", "plugins", "auth", "context", "alias", "cache")
_VALUED = "a c g n o p r app config name output profile project query region resource-group subscription zone"
_AWS_VALUED = "profile region endpoint-url output query color ca-bundle cli-read-timeout cli-connect-timeout"
_AWS_DELETES = re.compile(
    r"(?:batch-|admin-|force-)?(?:delete|terminate|deregister|purge)-(?!message|tags)[\w-]+"
    r"|schedule-key-deletion|close-account|disable-key"
)


def _noun_verb(call: CommandCall) -> str | None:
    words = call.words(_VALUED).split()
    if call.only_looks or not words or (words[0] in _LOCAL_SETTINGS and call.name != "heroku"):
        return None
    if "--delete-unmatched-destination-objects" in call.args:
        return _OBJECTS
    for word in words:
        if word in _READS and (call.name, word) != ("gcloud", "run"):
            break
        if _DELETES.fullmatch(word):
            return _RESOURCES
    return None


def _aws(call: CommandCall) -> str | None:
    service, operation, *_ = [*call.words(_AWS_VALUED).split(), "", ""]
    if call.only_looks:
        return None
    if service == "s3":
        return _OBJECTS if operation in ("rm", "rb") or (operation == "sync" and "--delete" in call.args) else None
    return _RESOURCES if _AWS_DELETES.fullmatch(operation) else None


def _terraform(call: CommandCall) -> str | None:
    words = " ".join(arg for arg in call.args[:16] if not arg.startswith("-") and arg != "run-all")
    destroys = words.startswith(("destroy", "state rm", "workspace delete", "force-unlock"))
    applies_destroy = words.startswith("apply") and {"-destroy", "--destroy"} & set(call.args)
    return _STACK if (destroys or applies_destroy) and not call.only_looks else None


def _gsutil(call: CommandCall) -> str | None:
    flags, operands = options(call.args, "o h u")
    mirrors = operands[:1] == ["rsync"] and "d" in flags and "n" not in flags
    return _OBJECTS if mirrors else subcommand("rm|rb", _OBJECTS, "o h u")(call)


def _rclone(call: CommandCall) -> str | None:
    flags, operands = options(call.args, "config include exclude")
    if call.only_looks or "n" in flags or len(operands) < 2 or operands[0] not in ("purge", "delete", "sync"):
        return None
    return _OBJECTS if ":" in operands[-1] or call.resolver.removed(operands[-1:]) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(_NOUN_VERB_TOOLS, _noun_verb),
    **dict.fromkeys(["aws", "awscli"], _aws),
    **dict.fromkeys(["terraform", "tofu", "terragrunt"], _terraform),
    **dict.fromkeys(["cdk", "cdktf", "sam", "serverless", "sls", "sst"], subcommand("destroy|delete|remove", _STACK)),
    **dict.fromkeys(["s3cmd", "s5cmd", "mc", "azcopy", "bq"], subcommand("rm|rb|del|remove", _OBJECTS)),
    **dict.fromkeys(["npm", "pnpm"], subcommand("unpublish", "withdraw a published package")),
    **dict.fromkeys(["cargo", "gem"], subcommand("yank", "withdraw a published package")),
    **dict.fromkeys(
        ["vault", "bao"], subcommand("(kv |kv metadata )?(delete|destroy)|(secrets|auth) disable", "delete secrets")
    ),
    "gsutil": _gsutil,
    "pulumi": subcommand("destroy|down|stack rm|state delete", _STACK, "C s cwd stack"),
    "rclone": _rclone,
}
