-- Says whether this daemon still leads.

return {leads() and 'ok' or 'not_leader'}
