from session_watchdog.domain.places import Place, common_providers, short_names, stalled_step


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


def test_a_provider_is_one_problem_only_where_it_explains_several_places():
    def providers(*incidents):
        return common_providers(
            each.split() + [None] * (3 - len(each.split())) for each in incidents
        )

    assert providers("a db", "a db", "b") == set()
    assert providers("a db", "b db", "b cache") == {"db"}
    assert common_providers([("a", None, "gpt"), ("b", None, "gpt")]) == {"gpt"}
    crawl = [f"{line} site{n}" for line in "ab" for n in range(3)]
    assert providers(*crawl) == set()
    assert providers(*(f"{each} gpt" for each in crawl)) == {"site0", "site1", "site2"}
