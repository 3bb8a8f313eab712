"""Reading an exporter."""

from prometheus_client.parser import text_string_to_metric_families


def total(text, name, **labels):
    """The sum of the matching series, of which there must be one."""
    values = [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    assert values, f"no series {name} {labels}"
    return sum(values)
