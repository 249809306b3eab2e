// Who is looking, as the daemon last said. Until it has, the page offers no action.

export const viewer = { mayAct: false, user: null };
