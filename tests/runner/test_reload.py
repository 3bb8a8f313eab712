from tests.support.boxes import wait_for


def test_idle_runner_reloads_a_saved_config_at_once(make_runner):
    runner = make_runner()
    for count in (1, 2):
        runner.reconfigure(workers=count + 1)
        # Unprompted, the runner would next read its settings after 15 s.
        wait_for(lambda count=count: runner.log.count("config reloaded") >= count, "the reload", timeout=7)
