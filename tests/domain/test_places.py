from session_watchdog.domain.places import Place, short_names, stalled_step


def test_a_place_has_only_the_folders_that_tell_it_apart():
    folders = {"": "", "/a/src": "a/src/", "/b/src": "b/src/", "/c": "c/", "/x/a/lib": "lib/"}
    expected = {Place("f.py:1", folder): f"{shown}f.py:1" for folder, shown in folders.items()}
    expected[Place("g.py:1", "/a/src")] = "g.py:1"
    assert short_names(expected) == expected


def test_one_step_of_a_name_is_the_stalled_one_even_in_a_snapshot_that_marks_none():
    steps = [
        {"name": "fetch", "inactiveMs": 900, "idleMs": 5_000},
        {"name": "fetch", "inactiveMs": 200, "idleMs": 200},
        {"name": "fetch", "inactiveMs": "odd"},
    ]
    snapshot = {"stagnantStep": "fetch", "openSteps": steps}
    assert stalled_step(snapshot) == 1
    steps[2]["stalled"] = True
    assert stalled_step(snapshot) == 2
    assert stalled_step(snapshot | {"stagnantStep": "other"}) is None
