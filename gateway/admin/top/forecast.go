package top

import (
	"time"

	"layover/gateway/admin/api"
)

const (
	// A forecast uses the average rate over the recent past, up to longestBasis. That evens out nights, weekends and the
	// drains after outages. With less than shortestBasis of data there is no forecast.
	longestBasis  = 7 * day
	shortestBasis = collectEvery
)

// Forecasts gives, by name, the forecast of each upstream that has one. They are a few seconds old at most.
func (r *Recorder) Forecasts() map[string]*api.Forecast {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	now, forecasts := r.now(), map[string]*api.Forecast{}
	for _, link := range r.links {
		forecasts[link.Name] = r.forecast(link, now)
	}
	return forecasts
}

// forecast returns nil if there is too little to go by, or the gateway is not running.
func (r *Recorder) forecast(link Link, now time.Time) *api.Forecast {
	var bytes uint64
	var basis time.Duration
	for _, b := range r.flow(flowID{api.Sent, link.Name}).between(api.WindowMonth, now.Add(day-longestBasis), now) {
		bytes, basis = bytes+b.Wire, max(basis, now.Sub(b.First))
	}
	if r.readLinks == nil || basis < shortestBasis {
		return nil
	}
	usage, perSecond := link.Usage, float64(bytes)/basis.Seconds()
	forecast := &api.Forecast{
		Period: string(usage.Period), Ends: now.Add(link.PeriodLeft).Round(time.Second), CapBytes: usage.Cap, BasisSeconds: basis.Seconds(),
		UsedBytes: link.wireBytes(), Bytes: link.wireBytes() + int64(perSecond*link.PeriodLeft.Seconds()),
	}
	if left := usage.Cap - forecast.UsedBytes; left > 0 && forecast.Bytes > usage.Cap {
		forecast.CapReached = now.Add(time.Duration(float64(left) / perSecond * float64(time.Second))).Round(time.Second)
	}
	return forecast
}
