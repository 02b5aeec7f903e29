package admin

import (
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"layover/gateway/admin/api"
	"layover/mqtt/broker"
	"layover/queue"
)

func (s *Server) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(statusCollector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// statusCollector reads every metric from one status, so that the ledger adds up in each scrape.
type statusCollector struct{ server *Server }

// Describe sends no descriptors, which makes this an unchecked collector, because the set of upstreams can change.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	status, e := c.server.Status(), emitter{out: out}
	e.with("version", status.Version).gauge("build_info", "Always 1.", 1)
	e.gauge("store_healthy", "1 while the writer turns and its saves succeed.", boolValue(c.server.monitor.Health() == nil))
	e.gauge("clock_trusted", "1 while the wall clock can be believed.", boolValue(status.ClockTrusted))
	e.counter("store_saves_total", "Synced saves.", float64(c.server.queue.Status().Saves))
	e.counter("disk_written_bytes_total", "Bytes that the store has written.", float64(status.Disk.WrittenBytes))
	e.gauge("disk_budget_bytes", "What the data directory may take.", float64(status.Disk.BudgetBytes))
	e.gauge("disk_used_bytes", "What the data directory takes.", float64(status.Disk.UsedBytes))
	e.gauge("disk_free_bytes", "What its file system has left.", float64(status.Disk.FreeBytes))

	problems := map[api.Problem]float64{}
	for _, p := range status.Problems {
		p.Message = ""
		problems[p]++
	}
	for p, count := range problems {
		e.with("code", string(p.Code)).with("level", string(p.Level)).with("upstream", p.Upstream).gauge("problems", "Present problems.", count)
	}
	for _, up := range status.Upstreams {
		e.with("upstream", up.Name).upstream(up)
	}
	e.broker(status)
	e.sites(c.server)
}

func (e emitter) upstream(up api.Upstream) {
	e.counter("accepted_messages_total", "Messages queued.", float64(up.Accepted))
	e.counter("delivered_messages_total", "Messages that the upstream acknowledged.", float64(up.Delivered))
	e.counter("refused_messages_total", "Messages that could not be queued.", float64(up.Refused))
	e.counter("duplicate_messages_total", "Messages not queued because they had been before.", float64(up.Duplicates))
	e.counter("unheard_messages_total", "Delivered messages that had no subscriber.", float64(up.Unheard))
	e.drops("dropped_messages_total", "Messages that left undelivered.", up.Ledger)
	e.gauge("pending_messages", "Messages waiting or in flight.", float64(up.Pending))
	e.gauge("pending_bytes", "The size of pending messages.", float64(up.PendingBytes))
	e.gauge("parked_messages", "Messages set aside.", float64(up.Parked))
	e.gauge("in_flight_messages", "Messages sent and not yet answered.", float64(up.InFlight))
	e.gauge("lanes", "Lanes that hold something.", float64(up.Lanes))
	e.gauge("waiting_lanes", "Lanes that are backing off.", float64(up.WaitingLanes))
	e.gauge("oldest_message_age_seconds", "The age of the oldest pending message.", up.Oldest.Seconds)
	e.gauge("queue_used_bytes", "What counts against the upstream's share.", float64(up.UsedBytes))
	if up.State == api.Removed {
		return
	}
	e.gauge("queue_share_bytes", "The upstream's share of the queue.", float64(up.ShareBytes))
	e.gauge("upstream_connected", "1 while connected.", boolValue(up.Connected))
	e.gauge("upstream_paused", "1 while paused, wholly or for bulk.", boolValue(up.Pause != ""))
	e.counter("wire_sent_bytes_total", "Bytes sent in the data cap's period.", float64(up.Wire.Sent))
	e.counter("wire_received_bytes_total", "Bytes received in the data cap's period.", float64(up.Wire.Received))
	for reason, count := range up.DownlinkDropped {
		e.with("reason", reason).counter("downlink_dropped_messages_total", "Messages from the upstream that were discarded.", float64(count))
	}
	e.timestamp("last_delivery_timestamp_seconds", "When a message was last acknowledged.", up.LastDelivery)
	e.timestamp("upstream_certificate_expiry_timestamp_seconds", "When the client certificate ends.", up.CertificateExpires)
}

// drops emits a counter for every reason, even at zero. Otherwise a reason's first drop would not show as an increase.
func (e emitter) drops(name, help string, ledger api.Ledger) {
	for i := range len(queue.Ledger{}.Dropped) {
		reason := queue.DropReason(i).String()
		e.with("reason", reason).counter(name, help, float64(ledger.Dropped[reason]))
	}
}

func (e emitter) broker(status api.Status) {
	b := status.Broker
	e.gauge("devices", "Connected clients.", float64(b.Devices))
	e.gauge("sessions", "Persistent sessions.", float64(b.Sessions))
	e.gauge("subscriptions", "Subscriptions.", float64(b.Subscriptions))
	e.gauge("retained_messages", "Retained messages.", float64(b.Retained))
	e.gauge("session_pending_messages", "Messages held for local subscribers.", float64(status.Sessions.Pending))
	e.gauge("session_used_bytes", "What those count for against the budget.", float64(status.SessionRoom.UsedBytes))
	e.gauge("session_limit_bytes", "The room that upstreams leave for them.", float64(status.SessionRoom.LimitBytes))
	e.drops("session_dropped_messages_total", "Messages held for local subscribers that left undelivered.", status.Sessions)
	e.counter("broker_received_messages_total", "Messages published.", float64(b.Received))
	e.counter("broker_sent_messages_total", "Copies written to subscribers.", float64(b.Sent))
	e.counter("broker_dropped_messages_total", "Copies that subscribers were too slow for.", float64(b.Dropped))
	for _, cause := range []broker.Refusal{broker.RefusedLogin, broker.RefusedByACL, broker.RefusedProtocol, broker.RefusedTooLarge, broker.RefusedLimit} {
		e.with("cause", string(cause)).counter("broker_refusals_total", "Connections, publishes and subscriptions refused.", float64(b.Refusals[string(cause)]))
	}
	// Two listeners may share a URL when each asks for any free port.
	ends := map[string]time.Time{}
	for _, listener := range status.Listeners {
		ends[listener.URL] = listener.CertificateExpires
	}
	for url, end := range ends {
		e.with("listener", url).timestamp("listener_certificate_expiry_timestamp_seconds", "When the listener's certificate ends.", end)
	}
}

type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) with(label, value string) emitter {
	labels := prometheus.Labels{label: value}
	maps.Copy(labels, e.labels)
	return emitter{e.out, labels}
}

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64) {
	description := prometheus.NewDesc("layover_"+name, help, nil, e.labels)
	metric, err := prometheus.NewConstMetric(description, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	e.out <- metric
}

func (e emitter) gauge(name, help string, value float64) {
	e.emit(prometheus.GaugeValue, name, help, value)
}
func (e emitter) counter(name, help string, value float64) {
	e.emit(prometheus.CounterValue, name, help, value)
}

func (e emitter) timestamp(name, help string, at time.Time) {
	if !at.IsZero() {
		e.gauge(name, help, float64(at.Unix()))
	}
}

func boolValue(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
