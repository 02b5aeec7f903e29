// Package broker is the MQTT 3.1, 3.1.1 and 5.0 server that a site's devices talk to.
package broker
