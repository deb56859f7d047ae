"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families

TOKEN = "a-token-for-the-metrics"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


class Scrape:
    """One answer, read by the Prometheus client's parser. Names are given without `agents_`."""

    def __init__(self, response):
        assert response.status_code == 200, response.text
        self.text = response.text
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]
        assert len({_series(sample) for sample in self.samples}) == len(self.samples)

    @property
    def counters(self):
        cumulative = (family for family in self.families if family.type != "gauge")
        return {_series(sample): sample.value for family in cumulative for sample in family.samples}

    def total(self, name, **labels):
        return sum(sample.value for sample in self._matching(name, labels))

    def by(self, name, label, **labels):
        return {
            sample.labels[label]: self.total(name, **labels, **{label: sample.labels[label]})
            for sample in self._matching(name, labels)
        }

    def falls_since(self, earlier):
        now = self.counters
        return [series for series, value in earlier.counters.items() if now.get(series, -1) < value]

    def _matching(self, name, labels):
        found = [sample for sample in self.samples if sample.name == f"agents_{name}"]
        assert found, f"There is no sample of {name}."
        return [sample for sample in found if labels.items() <= sample.labels.items()]


def _series(sample):
    return sample.name, *sorted(sample.labels.items())
