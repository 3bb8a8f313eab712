"""Writes the Grafana dashboards. Run `make dashboards` after a change here; a test compares the committed JSON."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models import dashboard as model

FOLDER = Path(__file__).parent / "grafana" / "dashboards"
SOURCE = look.DataSourceRef("prometheus", "${datasource}")
BOX = 'job="pigeon", instance=~"$box"'
PANEL = "$__range"  # all of the time shown
STEP = "$__rate_interval"

Colours = Sequence[tuple[float | None, str]]  # each from its value upward
NEUTRAL: Colours = [(None, "blue")]
RED_AT_ZERO: Colours = [(None, "red"), (1, "green")]
RED_FROM_ONE: Colours = [(None, "green"), (1, "red")]
ORANGE_FROM_ONE: Colours = [(None, "green"), (1, "orange")]


def now(metric: str, where: str = "") -> str:
    return f"{metric}{{{BOX}{', ' if where else ''}{where}}}"


def count(metric: str, window: str, where: str = "", by: str = "") -> str:
    """Rounded, because `increase` extrapolates and events are whole."""
    return f"round(sum{f' by ({by}) ' if by else ''}(increase({now(metric, where)}[{window}])))"


def quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) (rate({now(f'{histogram}_bucket')}[{STEP}]))"
    return {name: f"histogram_quantile({q}, {buckets})" for name, q in (("median", 0.5), ("95th percentile", 0.95))}


def opinions(window: str, where: str) -> str:
    return count("pigeon_oracle_opinions_total", window, where)


def accuracy(window: str) -> str:
    return opinions(window, 'correct="true"') + " / " + opinions(window, 'correct=~"true|false"')


def tile(title: str, query: str, colours: Colours = NEUTRAL, *, width: int = 4, unit: str = "none") -> stat.Panel:
    steps = [model.Threshold(value, colour) for value, colour in colours]
    return (
        stat.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .unit(unit)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_mode(look.BigValueColorMode.VALUE if colours is NEUTRAL else look.BigValueColorMode.BACKGROUND)
        .graph_mode(look.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(width)
        .height(4)
    )


def lamp(title: str, query: str) -> stat.Panel:
    words = {"0": model.ValueMappingResult("DOWN"), "1": model.ValueMappingResult("Up")}
    return tile(title, query, RED_AT_ZERO, width=3).mappings([model.ValueMap(words)])


def lines(title: str, queries: Mapping[str, str], *, unit: str = "short", width: int = 8) -> timeseries.Panel:
    """`queries` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(look.LegendDisplayMode.LIST)
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).min(0).span(width).height(8)
    for letter, (name, query) in zip("ABCDEFGH", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name).range())
    return panel.legend(legend.placement(look.LegendPlacement.BOTTOM))


def bars(title: str, metric: str, *labels: str, width: int = 8) -> timeseries.Panel:
    """Events over time. Each bar counts its own interval, and a kind that did not occur stays out of the legend."""
    legend = " ".join(f"{{{{{label}}}}}" for label in labels)
    return (
        lines(title, {legend: count(metric, "$__interval", by=", ".join(labels)) + " > 0"}, width=width)
        .interval("2m")
        .no_value("None")
        .decimals(0)
        .draw_style(look.GraphDrawStyle.BARS)
        .fill_opacity(80)
        .stacking(common.StackingConfig().mode(look.StackingMode.NORMAL).group("A"))
    )


def board(uid: str, title: str, since: str, rows: Mapping[str, Sequence[stat.Panel | timeseries.Panel]]) -> str:
    boxes = dashboard.QueryVariable("box").label("Box").datasource(SOURCE).include_all(True).multi(True)
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["homing-pigeon"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
        .with_variable(
            boxes.query('label_values(up{job="pigeon"}, instance)').refresh(model.VariableRefresh.ON_DASHBOARD_LOAD)
        )
    )
    ids = itertools.count(1)
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            builder.with_panel(panel.id(next(ids)))
    return json.dumps(builder.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def overview() -> str:
    waited: Colours = [(None, "green"), (60, "orange"), (900, "red")]
    taking = model.ValueMap({"0": model.ValueMappingResult("PAUSED"), "1": model.ValueMappingResult("Yes")})
    forged = count("pigeon_messages_refused_total", PANEL, 'reason=~"bad_signature|undecryptable"')
    silence = f"time() - {now('pigeon_transport_last_success_timestamp_seconds')}"
    jobs = {state: f"sum({now(f'pigeon_jobs_{state}')})" for state in ("running", "queued", "held")}
    outbox = {"waiting": f"sum({now('pigeon_outbox_waiting')})", "given up": f"sum({now('pigeon_outbox_given_up')})"}
    rows: dict[str, Sequence[stat.Panel | timeseries.Panel]] = {
        "Is my box healthy? All green means yes": [
            lamp("Runner", f"min({now('up')})").description("Also down while the tunnel is closed."),
            lamp("Transports", f"min({now('pigeon_transport_up')}) or vector(0)"),
            tile("Taking jobs", f"1 - max({now('pigeon_paused')})", RED_AT_ZERO, width=3).mappings([taking]),
            tile("Oldest unsent reply", f"max({now('pigeon_outbox_oldest_age_seconds')})", waited, unit="s"),
            tile("Replies given up", outbox["given up"], RED_FROM_ONE),
            tile("Remediations", count("pigeon_remediations_total", PANEL), RED_FROM_ONE, width=3),
            tile("Badly signed messages", forged, ORANGE_FROM_ONE),
        ],
        "Jobs": [
            bars("Jobs by outcome", "pigeon_jobs_total", "outcome", width=12),
            lines("Running, queued and held", jobs, width=12),
            lines("Run time", quantiles("pigeon_job_duration_seconds"), unit="s", width=12),
            lines("Arrival to delivery", quantiles("pigeon_job_delivery_seconds"), unit="s", width=12),
        ],
        "Messages": [
            lines("Since each transport last worked", {"{{instance}} {{transport}}": silence}, unit="s"),
            lines("Outbox", outbox),
            bars("Refused messages", "pigeon_messages_refused_total", "reason"),
        ],
        "The box": [
            bars("Alerts", "pigeon_alerts_total", "severity"),
            bars("Pages, by whether they were delivered", "pigeon_pages_total", "delivered"),
            lines(
                "The runner's memory",
                {
                    "{{instance}} {{version}}": f"{now('process_resident_memory_bytes')}"
                    f" * on (instance) group_left (version) {now('pigeon_build_info')}"
                },
                unit="bytes",
            ),
        ],
    }
    return board("pigeon-overview", "Homing Pigeon: overview", "24h", rows)


def oracle() -> str:
    def cell(predicted: str, happened: str) -> stat.Panel:
        right = predicted == happened
        query = opinions(PANEL, f'verdict="likely_{predicted}", correct="{str(right).lower()}"')
        colours: Colours = [(None, "green")] if right else ORANGE_FROM_ONE
        return tile(f"Predicted {predicted}, was a {happened}", query, colours, width=12)

    good: Colours = [(None, "red"), (0.8, "orange"), (0.9, "green")]
    over_time = {"last hour": accuracy("1h"), "last day": accuracy("1d")}
    rows: dict[str, Sequence[stat.Panel | timeseries.Panel]] = {
        "Predictions": [
            tile("Accuracy", accuracy(PANEL), good, width=6, unit="percentunit"),
            tile("Abstentions", opinions(PANEL, 'verdict="no_opinion"'), width=6),
            tile("Repairs", count("pigeon_oracle_repairs_total", PANEL), width=6),
            tile("Lessons", f"sum({now('pigeon_oracle_lessons')})", width=6),
            lines("Accuracy over time", over_time, unit="percentunit", width=24).max(1),
        ],
        "Confusion matrix": [cell(said, was) for said in ("success", "failure") for was in ("success", "failure")],
        "Guards": [
            bars("Remediations", "pigeon_remediations_total", "tripwire", "act"),
            bars("The judge's verdicts", "pigeon_judge_verdicts_total", "verdict"),
            bars("Spent budgets", "pigeon_budgets_spent_total", "budget"),
            tile("Jobs in quarantine", f"sum({now('pigeon_quarantine_jobs')})", ORANGE_FROM_ONE, width=12),
            tile("Quarantine's size", f"sum({now('pigeon_quarantine_bytes')})", width=12, unit="bytes"),
        ],
    }
    return board("pigeon-oracle", "Homing Pigeon: the Oracle", "7d", rows)


def dashboards() -> dict[Path, str]:
    return {FOLDER / "overview.json": overview(), FOLDER / "oracle.json": oracle()}


if __name__ == "__main__":
    for path, text in dashboards().items():
        path.write_text(text)
