"""The keeper: measures the sessions, beats their leases into Redis, and obeys the daemon.

`keeper` and all below it take their time from an injected clock and never wait. `runner` and
`link` give them threads and a connection.
"""
