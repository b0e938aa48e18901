// Starts the inspector: signs in if the server asks, then shows the page that the address names.
import { places } from "./frame/places.js";
import { onShortcut } from "./frame/shortcuts.js";
import { Sidebar } from "./frame/sidebar.js";
import { SignIn } from "./frame/sign-in.js";
import { link, useAddress } from "./lib/address.js";
import { news } from "./lib/api.js";
import { html, render, useErrorBoundary } from "./lib/html.js";
import { connect } from "./lib/server.js";
import { Page, Problem } from "./ui/parts.js";

function Main({ address }) {
  const [error] = useErrorBoundary(reportError);
  const View = places().find(({ page }) => page === address.page)?.[address.id ? "item" : "list"];
  if (error) return html`<${Page} title="This page could not be drawn" lead="That is a fault in the inspector. Nothing was changed."><${Problem} error=${error} /><//>`;
  if (!View) return html`<${Page} title="There is no such page" lead="The address may have been cut short."><p><a href=${link("runs")}>See all runs</a></p><//>`;
  return html`<${View} id=${address.id} params=${address.params} />`;
}

function App() {
  const address = useAddress();
  return html`
    <div class="shell">
      <${Sidebar} address=${address} />
      <main tabindex="-1"><${Main} key=${link(address.page, address.id, { user: address.id && address.params.user })} address=${address} /></main>
    </div>`;
}

const show = (view) => render(view, document.getElementById("app"));

async function start() {
  try {
    await connect();
    show(html`<${App} />`);
  } catch (error) {
    if (error.code === "unauthenticated") return;
    show(html`<main><${Page} title="Not connected"><${Problem} error=${error} /><p><button onClick=${start}>Try again</button></p><//></main>`);
  }
}

news.addEventListener("refused", () => show(html`<${SignIn} onSubmit=${start} />`));
addEventListener("keydown", onShortcut);
start();
