package config

import (
	"math"
	"slices"
	"time"

	"layover/gateway/route"
)

func readThinning(t table) route.Thinning {
	thinning := route.Thinning{Sample: t.duration("sample", 0, time.Millisecond, 366*day)}
	readOnChange(t, &thinning)
	fields := t.table("deadband")
	switch {
	case fields.values != nil:
		thinning.Deadbands = map[string]float64{}
		eachField(fields, "", func(in table, key, name string) {
			thinning.Deadbands[name] = readBand(in, key, "the deadband of "+name)
		})
		if len(thinning.Deadbands) == 0 {
			t.fail("deadband", "deadband names no field; write it like deadband = { rpm = 50 }, or deadband = 0.5 for every number")
		}
	case t.has("deadband"):
		thinning.Deadband = new(readBand(t, "deadband", "deadband"))
	}
	return thinning
}

// readOnChange reads true or false, or the fields that count: as a list, or as a table like that of deadband.
func readOnChange(t table, thinning *route.Thinning) {
	const help = `write on_change = true, without quotes, or list the fields that count, as in on_change = ["state", "mode"]`
	switch value := t.values["on_change"].(type) {
	case nil:
		return
	case bool:
		thinning.OnChange = value
		return
	case []any:
		for _, entry := range value {
			name, _ := entry.(string)
			thinning.ChangeFields = append(thinning.ChangeFields, name)
		}
	case map[string]any:
		eachField(t.table("on_change"), "", func(in table, key, name string) {
			if in.boolean(key, false) {
				thinning.ChangeFields = append(thinning.ChangeFields, name)
			}
		})
	}
	thinning.OnChange = true
	if len(thinning.ChangeFields) == 0 || slices.Contains(thinning.ChangeFields, "") {
		t.fail("on_change", "on_change must be true, false or names of fields; %s", help)
	}
}

// eachField visits the values in a table and in those within it, with their keys joined by dots.
func eachField(t table, prefix string, visit func(in table, key, name string)) {
	for _, key := range t.keysInOrder() {
		if inner := t.table(key); inner.values != nil {
			eachField(inner, prefix+key+".", visit)
		} else {
			visit(t, key, prefix+key)
		}
	}
}

func readBand(t table, key, what string) float64 {
	band, ok := t.values[key].(float64)
	if whole, isWhole := t.values[key].(int64); isWhole {
		band, ok = float64(whole), true
	}
	if !ok || band < 0 || math.IsNaN(band) || math.IsInf(band, 0) {
		t.fail(key, "%.80s must be a number, zero or more, without quotes or a unit; write it like deadband = 0.5, or deadband = { rpm = 50, c = 0.5 }", what)
	}
	return band
}
