// Shows openapi.json as a page, with nothing fetched from elsewhere.
import { html, render } from "./lib/html.js";
import "./lib/theme.js";

const spec = await (await fetch("openapi.json")).json();
const { schemas } = spec.components;
const nameOf = (reference) => reference.split("/").pop();

/** Text in which `backticks` mark code. */
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

function typeOf(schema = {}) {
  if (schema.$ref) return html`<a href="#${nameOf(schema.$ref)}">${nameOf(schema.$ref)}</a>`;
  if (schema.anyOf) return schema.anyOf.map((choice, index) => [index > 0 && " or ", typeOf(choice)]);
  if (schema.enum) return schema.enum.join(", ");
  if (schema.type === "array") return ["list of ", typeOf(schema.items)];
  return schema.type ?? "any";
}

const table = (title, rows) => rows.length > 0 && html`${title && html`<h3>${title}</h3>`}<table>${rows}</table>`;

const row = (name, required, type, description) =>
  html`<tr><td><code>${name}</code>${required && html`<small> required</small>`}</td><td>${type}</td><td>${prose(description)}</td></tr>`;

const fields = ({ properties = {}, required = [] }, marked) =>
  Object.entries(properties).map(([name, field]) => row(name, marked && required.includes(name), typeOf(field), field.description));

const verb = (method) => html`<span class="method ${method}">${method}</span>`;

function describe({ method, path, operationId, summary, description, parameters = [], requestBody, responses }) {
  const body = requestBody?.content["application/json"].schema;
  const reference = body?.$ref ?? body?.anyOf?.[0].$ref;
  const replies = Object.entries(responses).map(([status, { description, content = {} }]) => {
    const types = Object.entries(content).map(([media, { schema }]) => html`<div>${media === "application/json" ? typeOf(schema) : media}</div>`);
    return row(status, false, types, description);
  });
  return html`
    <article id=${operationId}>
      <h2>${summary}</h2>
      <div class="block code">${verb(method)} ${path}</div>
      ${description && html`<p>${prose(description)}</p>`}
      ${table("Parameters", parameters.map((item) => row(item.name, item.required, [item.in, ": ", typeOf(item.schema)], item.description)))}
      ${reference && table("Body", fields(schemas[nameOf(reference)], true))}
      ${table("Responses", replies)}
    </article>`;
}

const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ method, path, ...operation })),
);
const groups = [...Map.groupBy(operations, (operation) => operation.tags[0])].sort(([a], [b]) => (b === "Runs") - (a === "Runs"));
const link = (operation) => html`<a href="#${operation.operationId}">${verb(operation.method)}${operation.summary}</a>`;
render(groups.map(([tag, members]) => html`<h3>${tag}</h3>${members.map(link)}`), document.getElementById("index"));
render(
  html`
    <h1>${spec.info.title}</h1>
    <p>${prose(spec.info.description)}</p>
    <p><a href="./">Inspector</a> · <a href="openapi.json">openapi.json</a></p>
    ${groups.map(([, members]) => members.map(describe))}
    ${Object.entries(schemas).map(([name, schema]) => html`
      <article id=${name}><h2>${name}</h2>${schema.description && html`<p>${prose(schema.description)}</p>`}${table(null, fields(schema))}</article>`)}`,
  document.getElementById("reference"),
);
