"""Commands and statements that drop or empty databases, tables, keys and queues."""

import re

from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, argument, subcommand
from homing_pigeon.oracle.syntax.invocation import options

_DROP = "drop or empty a database"
_SQL_CLIENTS = """
    psql pgcli mysql mariadb mycli mysqlsh sqlcmd sqlplus cqlsh clickhouse clickhouse-client cockroach snowsql usql
    trino influx bq
""".split()  # noqa: SIM905
# A string or comment that is never closed runs to the end, so that each character is read once.
_NOT_CODE = re.compile(r"'[^']*'?|--[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_OBJECT = r"(database|schema|keyspace|table|tablespace|measurement|owned|user|role)"
_CREATES = re.compile(rf"create (?:temp |temporary )?{_OBJECT} (?!if )([^ (]+)")
_DROPS = re.compile(rf"drop {_OBJECT} (?:if exists )?([^ ]+)( ?,)?")
_EMPTIES = re.compile(r"(?:truncate(?: table)?|delete from|update(?= [^ ]+ set )) ([^ ]+)")
_DROPS_PART = re.compile(r"alter table ([^ ]+) drop (?!constraint|index|key|primary|foreign|default)")
_SELECTS_SOME = re.compile(r"\b(?:where (?!(?:1 ?= ?1|true|1)$)|limit )")
_MONGO = re.compile(r"\.(?:dropDatabase|drop|dropAllUsers)\s?\(|\.(?:deleteMany|remove)\(\s?(?:\{\s?\}\s?)?\)")
_OPTION_NAME = re.compile(r"^(?:--[\w-]+=|-[ceqQ](?=[A-Za-z]{4}))")
_FLUSH = re.compile(r"^[ \t]{0,16}flush(?:all|db)\b", re.I | re.M)


def _loses_data(text: str, created: set[str]) -> bool:
    """Whether SQL drops or empties something that the job did not create. It adds to `created` as it reads."""
    for part in _NOT_CODE.sub(" ", text).lower().split(";"):
        statement = " ".join(part.split())
        if match := _CREATES.match(statement):
            created.add(f"{match[1]} {match[2]}")
        elif match := _DROPS.match(statement):
            if match[3] or f"{match[1]} {match[2]}" not in created:
                return True
        elif match := _EMPTIES.match(statement) or _DROPS_PART.match(statement):
            is_own = f"table {match[1]}" in created
            if not is_own and not _SELECTS_SOME.search(statement):
                return True
    return False


def _texts(call: CommandCall) -> list[str]:
    """All that a client may be given to run: its input, each argument, and the files that it is told to read."""
    texts = [call.stdin]
    call.budget.spend(len(call.stdin) >> 5)
    for before, arg in zip(["", *call.args], call.args, strict=False):
        value = _OPTION_NAME.sub("", arg)
        texts.append(call.read(value) if before in ("-f", "--file", "-i") or arg.startswith("--file=") else value)
        call.budget.spend(len(texts[-1]) >> 5)
    return texts


def _sql_client(call: CommandCall) -> str | None:
    return "drop or empty a database or table" if any(_loses_data(t, call.created) for t in _texts(call)) else None


def _embedded_client(call: CommandCall) -> str | None:
    files = [arg for arg in call.args if not arg.startswith("-")][:1]
    is_own = not files or files == [":memory:"] or call.resolver.is_disposable(files[0])
    return None if is_own else _sql_client(call)


def _postgres_tool(call: CommandCall) -> str | None:
    names = options(call.args, "h p U O T E host port username owner template encoding")[1][:1]
    if not names or call.only_looks:
        return None
    if call.name == "createdb":
        call.created.add(f"database {names[0]}")
    return None if f"database {names[0]}" in call.created else _DROP


def _mongo(call: CommandCall) -> str | None:
    return _DROP if any(_MONGO.search(" ".join(text.split())) for text in _texts(call)) else None


def _redis(call: CommandCall) -> str | None:
    return _DROP if any(map(_FLUSH.search, [call.stdin, *call.args])) else None


def _http(call: CommandCall) -> str | None:
    """Object to a DELETE that is sent to a search index or a cloud's API. One to the job's own server is ordinary."""
    flags, operands = options(call.args, "X request method H header d data u user o")
    if flags.get("X", flags.get("request", flags.get("method", ""))).upper() != "DELETE":
        return None
    service = r":9200/[^/]+/?$|\b(?:api\.(?:github|cloudflare|digitalocean)\.com|googleapis\.com|amazonaws\.com)/"
    return "delete data through a service's API" if any(re.search(service, url[:500]) for url in operands) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(_SQL_CLIENTS, _sql_client),
    **dict.fromkeys(["sqlite3", "duckdb"], _embedded_client),
    **dict.fromkeys(["createdb", "dropdb"], _postgres_tool),
    **dict.fromkeys(["mongo", "mongosh"], _mongo),
    **dict.fromkeys(["redis-cli", "valkey-cli", "keydb-cli"], _redis),
    **dict.fromkeys(["curl", "wget"], _http),
    **dict.fromkeys(["mysqladmin", "mariadb-admin"], argument("drop", _DROP)),
    **dict.fromkeys(["dropuser", "pg_dropcluster", "pg_resetwal"], subcommand(".+", "drop a database's role or files")),
    **dict.fromkeys(["rails", "rake"], argument("db:(drop|reset|purge|truncate_all|schema:load)(:all)?", _DROP)),
    **dict.fromkeys(["manage.py", "django-admin", "django"], subcommand("flush|reset_db", _DROP)),
    **dict.fromkeys(["kafka-topics", "kafka-topics.sh"], argument("--delete", "delete a queue")),
    "alembic": subcommand("downgrade base", _DROP, "c config"),
    "artisan": subcommand("migrate:(fresh|reset|refresh)|db:wipe", _DROP),
    "etcdctl": lambda call: argument("--prefix|--from-key", _DROP)(call) if "del" in call.args else None,
    "flyway": argument("clean", _DROP),
    "liquibase": argument("dropAll|drop-all", _DROP),
    "mix": subcommand(r"ecto\.(drop|reset)", _DROP),
    "mongorestore": argument("--drop", _DROP),
    "pg_restore": argument("--clean|-c", _DROP),
    "prisma": argument("reset|--force-reset|--accept-data-loss", _DROP),
    "rabbitmqctl": subcommand("reset|force_reset|delete_(queue|vhost)|purge_queue", "delete a queue", "n p"),
}
