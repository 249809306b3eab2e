from agents_sdk.integrations._switch import INTEGRATIONS
from session_watchdog.supervisor.site_hook import _LIBRARIES


def test_importing_any_integrations_library_loads_the_sdk():
    packages = tuple(f"{each}." for each in _LIBRARIES)
    modules = [next(iter(each.libraries[0].hooks)) for each in INTEGRATIONS.values()]
    assert [each for each in modules if not f"{each}.".startswith(packages)] == []
