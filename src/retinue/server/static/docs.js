// Shows openapi.json as a page, with nothing fetched from elsewhere.
import { el, fill } from "./dom.js";
import "./theme.js";

const spec = await (await fetch("openapi.json")).json();
const { schemas } = spec.components;
const nameOf = (reference) => reference.split("/").pop();

/** Text in which `backticks` mark code. */
const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

function typeOf(schema = {}) {
  if (schema.$ref) return el("a", { href: `#${nameOf(schema.$ref)}` }, nameOf(schema.$ref));
  if (schema.anyOf) return schema.anyOf.map((choice, index) => [index > 0 && " or ", typeOf(choice)]);
  if (schema.enum) return schema.enum.join(", ");
  if (schema.type === "array") return ["list of ", typeOf(schema.items)];
  return schema.type ?? "any";
}

const table = (title, rows) => rows.length > 0 && [title && el("h3", title), el("table", rows)];

const row = (name, required, type, description) =>
  el("tr", el("td", el("code", name), required && el("small", " required")), el("td", type), el("td", prose(description)));

const fields = ({ properties = {}, required = [] }, marked) =>
  Object.entries(properties).map(([name, field]) => row(name, marked && required.includes(name), typeOf(field), field.description));

const verb = (method) => el(`span.method.${method}`, method);

function describe({ method, path, operationId, summary, description, parameters = [], requestBody, responses }) {
  const body = requestBody?.content["application/json"].schema;
  const reference = body?.$ref ?? body?.anyOf?.[0].$ref;
  const replies = Object.entries(responses).map(([status, { description, content = {} }]) => {
    const types = Object.entries(content).map(([media, { schema }]) => el("div", media === "application/json" ? typeOf(schema) : media));
    return row(status, false, types, description);
  });
  return el(
    "article",
    { id: operationId },
    el("h2", summary),
    el("div.block.code", verb(method), " ", path),
    description && el("p", prose(description)),
    table("Parameters", parameters.map((item) => row(item.name, item.required, [item.in, ": ", typeOf(item.schema)], item.description))),
    reference && table("Body", fields(schemas[nameOf(reference)], true)),
    table("Responses", replies),
  );
}

const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ method, path, ...operation })),
);
const groups = [...Map.groupBy(operations, (operation) => operation.tags[0])];
const link = (operation) => el("a", { href: `#${operation.operationId}` }, verb(operation.method), operation.summary);
fill(document.getElementById("index"), groups.map(([tag, members]) => [el("h3", tag), members.map(link)]));
fill(
  document.getElementById("reference"),
  el("h1", spec.info.title),
  el("p", prose(spec.info.description)),
  el("p", el("a", { href: "./" }, "Inspector"), " · ", el("a", { href: "openapi.json" }, "openapi.json")),
  groups.map(([, members]) => members.map(describe)),
  Object.entries(schemas).map(([name, schema]) =>
    el("article", { id: name }, el("h2", name), schema.description && el("p", prose(schema.description)), table(null, fields(schema))),
  ),
);
