// The inspector's pages, by the first part of their address.
import { server } from "../lib/server.js";
import { ComparisonPage } from "../pages/comparison.js";
import { ConversationPage } from "../pages/conversation.js";
import { EvaluationPage } from "../pages/evaluation.js";
import { EvaluationsPage } from "../pages/evaluations.js";
import { ForkPage } from "../pages/fork.js";
import { InboxPage } from "../pages/inbox.js";
import { MemoriesPage } from "../pages/memories.js";
import { RunPage } from "../pages/run.js";
import { RunsPage } from "../pages/runs.js";
import { SchedulesPage } from "../pages/schedules.js";
import { StartPage } from "../pages/start.js";
import { UsagePage } from "../pages/usage.js";

/** A place has a `list` page, an `item` page for an address with an id, or both. Those with a `label` are in the menu. */
export function places() {
  const canRun = server.members.length > 0;
  return [
    canRun ? { page: "", label: "New conversation", icon: "plus", list: StartPage } : { page: "", list: RunsPage },
    { page: "inbox", label: "Inbox", icon: "inbox", list: InboxPage },
    { page: "runs", label: "Runs", icon: "list", list: RunsPage, item: RunPage },
    { page: "sessions", item: ConversationPage },
    { page: "forks", item: ForkPage },
    { page: "usage", label: "Usage", icon: "chart", list: UsagePage },
    { page: "schedules", label: server.admin && "Schedules", icon: "clock", list: SchedulesPage },
    { page: "memories", label: "Memories", icon: "memory", list: MemoriesPage },
    { page: "evaluations", label: server.admin && "Evaluations", icon: "check", list: EvaluationsPage, item: EvaluationPage },
    { page: "comparison", list: ComparisonPage },
  ];
}
