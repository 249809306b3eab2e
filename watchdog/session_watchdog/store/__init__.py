"""Every Redis call and Lua script of the daemon and the commands, and the snapshot folder."""
