// A person's verdict on a run.
import { post } from "../lib/api.js";
import { useDraft } from "../lib/drafts.js";
import { html, useState } from "../lib/html.js";
import { mayManage, runKey, runPath } from "../lib/runs.js";
import { Button, useAction } from "../ui/actions.js";
import { Icon } from "../ui/icons.js";
import { Problem } from "../ui/parts.js";

export function Feedback({ run }) {
  const [draft, setDraft] = useDraft(["feedback", runKey(run)]);
  const [writing, setWriting] = useState(Boolean(draft));
  const action = useAction();
  const { score = null, comment = null, by } = run.feedback ?? {};

  // New feedback replaces the old, so each part is sent with the other.
  const give = (changes) => post(runPath(run, "/feedback"), { score, comment, ...changes });
  const rate = (value, label, icon) => html`
    <${Button} class="quiet" aria-label=${label} title=${label} aria-pressed=${score === value} onPress=${() => action.run(() => give({ score: value }))}>
      <${Icon} name=${icon} />
    <//>`;
  const save = () =>
    draft.trim() &&
    action.run(async () => {
      await give({ comment: draft });
      setDraft("");
      setWriting(false);
      document.querySelector("main").focus();
    });
  const said = [score !== null && score % 1 !== 0 && `Scored ${score}`, comment && `“${comment}”`, (comment || score !== null) && by && `by ${by}`].filter(Boolean);
  return html`
    <div class="feedback controls" role="group" aria-label="Feedback">
      ${mayManage(run) && html`
        ${rate(1, "Good", "good")}${rate(0, "Bad", "bad")}
        <button class="quiet" aria-expanded=${writing} onClick=${() => setWriting(!writing)}>Comment</button>`}
      ${writing
        ? html`
            <input aria-label="Your comment" placeholder=${comment ?? "What was good or bad?"} value=${draft}
              onInput=${(event) => setDraft(event.target.value)} onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && save()} />
            <${Button} off=${!draft.trim()} onPress=${save}>Save<//>`
        : said.length > 0 && html`<p class="muted">${said.join(" ")}</p>`}
      <${Problem} error=${action.error} />
    </div>`;
}
