"""One kill at each place where a kill once left something behind for good."""

import signal
import subprocess

from tests.soak.kills.scenario import Scenario
from tests.soak.launcher import Trap
from tests.soak.sizes import TIMEOUT_SEC


class Leftovers(Scenario):
    def kill_where_each_is_made(self):
        self.die_at("execution.executor:Execution.run", "before", leaving="trial-")
        self.send("write_file", workspace="project", path="node_modules/a.txt", text="text")
        self.die_at("os:rename", "before", 1, str(self.root / "project/node_modules"), leaving="node_modules/.pigeon-")
        self.die_at("atomic:sync", "after", leaving="/out/.job-0.")
        self.traffic.job(workspace="guarded")
        self.die_at("execution.backends.mount_points:_release", "before", leaving="guarded/absent")
        self.traffic.job()
        self.die_at("jobs.worker:remove_working_files", "before", leaving="/jobs/3/work")

        # As bwrap is left if the runner and the leader of its sandboxes' process group are killed together.
        name = f"bwrap:{self.runner.state}/sandbox"
        with subprocess.Popen([name, "600"], executable="sleep") as stray:
            try:
                self.finish()
                assert stray.wait(TIMEOUT_SEC) == -signal.SIGKILL
            finally:
                stray.kill()

    def die_at(self, *trap, leaving):
        runner = self.start_runner(Trap(*trap))
        assert runner.has_ended(TIMEOUT_SEC) and runner.wait() == -signal.SIGKILL, self.runner.log[-3000:]
        assert any(leaving in str(each) for each in self.leftovers()), self.leftovers()

    def work(self):
        pass

    def leftovers(self):
        return [*super().leftovers(), *(self.root / "guarded").iterdir()]
