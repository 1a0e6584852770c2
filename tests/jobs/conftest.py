import pytest

from lockgroove import Files, Kafka
from tests.jobs.bench import Bench
from tests.support.memory import topology_text


@pytest.fixture(params=["files", pytest.param("kafka", marks=pytest.mark.broker)])
def bench(request, tmp_path):
    if request.param == "files":
        return Bench("files", Files(tmp_path), tmp_path, None, ("--dir", tmp_path))
    site = request.getfixturevalue("deploy")(topology_text())
    store = Kafka(site.file, bootstrap=site.cluster.bootstrap)
    return Bench("kafka", store, tmp_path, site.environment, ("--kafka", "--topology", site.file))
