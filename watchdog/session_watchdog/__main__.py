from session_watchdog.cli import main

main(prog_name="session-watchdog")
