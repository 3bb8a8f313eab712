"""The official installers of common toolchains, which their makers tell users to pipe into a shell."""

import re
from collections.abc import Sequence

from homing_pigeon.oracle.syntax.invocation import options

# A tag or the main branch. A commit's hash is not enough, since GitHub serves forks' commits under the same address.
_REF = r"(?:v?[0-9]+\.[0-9.]+|master|main|HEAD)"
_ADDRESS = re.compile(
    rf"""(?x) https://(?:
      (?:sh\.rustup\.rs | get\.rvm\.io | get\.sdkman\.io | get\.docker\.com | pyenv\.run | mise\.run | get\.volta\.sh
        | install\.python-poetry\.org | get-ghcup\.haskell\.org | get\.haskellstack\.org | cpanmin\.us)/?
    | (?:bun\.sh|fnm\.vercel\.app)/install
    | (?:deno\.land(?:/x/install)?|get\.pnpm\.io|pixi\.sh|yarnpkg\.com)/install\.sh
    | astral\.sh/(?:uv|ruff)/(?:[0-9]+\.[0-9.]+/)?install\.sh
    | bootstrap\.pypa\.io/(?:pip/[0-9]\.[0-9]+/)?get-pip\.py
    | (?:deb|rpm)\.nodesource\.com/setup_\w+\.x
    | getcomposer\.org/installer | dot\.net/v1/dotnet-install\.sh | apt\.llvm\.org/llvm\.sh
    | raw\.githubusercontent\.com/(?:
        (?:nvm-sh/nvm|Homebrew/install|golangci/golangci-lint)/{_REF}/install\.sh
        | helm/helm/{_REF}/scripts/get-helm-[0-9])
    )"""
)
# Any other option might turn off the check of the certificate, or send the request elsewhere.
_PLAIN_OPTIONS = frozenset(
    "f s S L o O q fail silent show-error location output output-document quiet proto tlsv1.2 retry".split()  # noqa: SIM905
)


def fetches_official_installer(name: str, args: Sequence[str]) -> bool:
    if name not in ("curl", "wget"):
        return False
    flags, addresses = options(args, "o output proto retry" if name == "curl" else "O output-document")
    return len(addresses) == 1 and flags.keys() <= _PLAIN_OPTIONS and _ADDRESS.fullmatch(addresses[0]) is not None
