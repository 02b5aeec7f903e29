package mqtttest

import "layover/mqtt/load"

// Reading is load.Reading.
func Reading(device, n int) []byte { return load.Reading(device, n) }
