// The calls that the manual leaves out. The tenant has an endpoint with a filter, and one delivery.
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"reflect"
	"strings"
	"time"

	"example.com/producer/webhooks"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func same[T any](got, wanted T) {
	if !reflect.DeepEqual(got, wanted) {
		log.Panicf("got %s, wanted %s", must(json.Marshal(got)), must(json.Marshal(wanted)))
	}
}

func authorize(_ context.Context, request *http.Request) error {
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	return nil
}

func main() {
	ctx := context.Background()
	api := must(webhooks.NewClientWithResponses(os.Getenv("SERVICE_URL"), webhooks.WithRequestEditorFn(authorize)))

	wanted := must(api.ListEndpointsWithResponse(ctx, "acme", nil)).JSON200.Data[0]
	wanted.Description, wanted.Timeout = "new", new(2.1)
	changes := webhooks.EndpointChanges{Description: new("new"), Timeout: new(2.1)}
	same(must(api.UpdateEndpointWithResponse(ctx, "acme", wanted.Id, changes)).JSON200, &wanted)
	null := strings.NewReader(`{"filter": null}`)
	same(must(api.UpdateEndpointWithBodyWithResponse(ctx, "acme", wanted.Id, "application/json", null)).JSON200.Filter, nil)

	all := must(api.ListDeliveriesWithResponse(ctx, "acme", nil)).JSON200
	since := all.Data[0].CreatedAt.Add(-time.Hour - time.Nanosecond).In(time.FixedZone("", 2*60*60))
	query := webhooks.ListDeliveriesParams{Status: &all.Data[0].Status, Since: &since}
	same(must(api.ListDeliveriesWithResponse(ctx, "acme", &query)).JSON200, all)

	payload := `[12345678901234567890,1.10]`
	entry := webhooks.BatchEntry{Tenant: "acme", EventType: "any.json", Payload: json.RawMessage(payload)}
	batch := must(api.PublishBatchWithResponse(ctx, nil, webhooks.Batch{Messages: []webhooks.BatchEntry{entry}}))
	same(string(must(api.GetPayloadWithResponse(ctx, "acme", batch.JSON202.Data[0].Id)).Body), payload)

	same(must(api.CreatePortalLinkWithResponse(ctx, "acme", nil, webhooks.NewPortalLink{})).StatusCode(), 201)
	refused := must(api.PublishMessageWithResponse(ctx, "acme", nil, webhooks.NewMessage{EventType: "no spaces"}))
	same(refused.ApplicationproblemJSON422.Field, new("event_type"))
}
