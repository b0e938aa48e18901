// The inspector's pages, by the first part of their address.
import { server } from "../lib/server.js";
import { ConversationPage } from "../pages/conversation.js";
import { InboxPage } from "../pages/inbox.js";
import { RunPage } from "../pages/run.js";
import { RunsPage } from "../pages/runs.js";
import { StartPage } from "../pages/start.js";

/** A place has a `list` page, an `item` page for an address with an id, or both. Those with a `label` are in the menu. */
export function places() {
  const canRun = server.members.length > 0;
  return [
    canRun ? { page: "", label: "New conversation", icon: "plus", list: StartPage } : { page: "", list: RunsPage },
    { page: "inbox", label: "Inbox", icon: "inbox", list: InboxPage },
    { page: "runs", label: "Runs", icon: "list", list: RunsPage, item: RunPage },
    { page: "sessions", item: ConversationPage },
  ];
}
