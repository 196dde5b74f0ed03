// The calls that the manual leaves out. The tenant has an endpoint with a filter, and one delivery.
import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { paths } from "./webhooks.js";

const api = createClient<paths>({
  baseUrl: process.env.SERVICE_URL,
  headers: { Authorization: `Bearer ${process.env.KEY}` },
});
const tenant = "acme";

const before = (await api.GET("/api/v1/tenants/{tenant}/endpoints", { params: { path: { tenant } } })).data!.data[0];
const params = { path: { tenant, id: before.id } };
const changed = await api.PATCH("/api/v1/tenants/{tenant}/endpoints/{id}", { params, body: { description: "new" } });
assert.deepEqual(changed.data, { ...before, description: "new" });
const cleared = await api.PATCH("/api/v1/tenants/{tenant}/endpoints/{id}", { params, body: { filter: null } });
assert.equal(cleared.data!.filter, null);

const deliveries = "/api/v1/tenants/{tenant}/deliveries";
const all = await api.GET(deliveries, { params: { path: { tenant } } });
const query = { status: all.data!.data[0].status, since: "1h" };
assert.deepEqual((await api.GET(deliveries, { params: { path: { tenant }, query } })).data, all.data);

const messages = [[1], "text", null].map((payload) => ({ tenant, event_type: "any.json", payload }));
assert.equal((await api.POST("/api/v1/messages/batch", { body: { messages } })).data!.data.length, 3);

// Both bodies leave out fields that have defaults.
const link = await api.POST("/api/v1/tenants/{tenant}/portal-links", { params: { path: { tenant } }, body: {} });
assert.equal(link.response.status, 201);
const replay = await api.POST("/api/v1/tenants/{tenant}/endpoints/{id}/replay", { params, body: { since: "soon" } });
assert.deepEqual([replay.error?.code, replay.error?.field], ["invalid", "since"]);

export function mistakes() {
  // @ts-expect-error: A message needs a payload.
  api.POST("/api/v1/tenants/{tenant}/messages", { params: { path: { tenant } }, body: { event_type: "a" } });
  // @ts-expect-error: There is no such status.
  api.GET(deliveries, { params: { path: { tenant }, query: { status: "lost" } } });
}
