// Package acceptance holds only tests. They use layover as a site does: the real binary, between real
// clients and real upstreams, seen through its sockets and its commands.
//
// The few that need a wrong clock or a broken resolver run the same gateway in process. Nothing leaves loopback.
//
// The comparison with Mosquitto plays ten random scripts. For more:
//
//	go test ./gateway/acceptance -run Random -seeds 300
package acceptance
