// Package dial connects to upstreams: TLS, proxies, failover, byte counts and pacing. It promises that:
//
//   - Nothing is dialled but the address asked for, or the configured proxy. No address is cached, the
//     environment is ignored, and every dial has a deadline.
//   - With an interface, every socket is bound to it, and no name server on this machine is asked.
//   - The count is of whole IP packets, failed dials and DNS included. It comes from the kernel's counters on Linux, and
//     is an estimate elsewhere.
//   - A wrong clock never turns certificate checks off. They are made at the latest time that can be
//     vouched for, and a failure says when the clock is to blame.
//   - A pinned key is checked on every connection, resumed or not, and needs no authority and no clock. A TLS session is
//     resumed only under the pin, authorities and client certificate that began it.
//   - No sliding window of a Pacer's rate limit is exceeded as the upstream sees it, however the link bunches
//     messages up, however many connections there are, and however often they are cut. The windows
//     outlive a restart or a crash.
//   - Past the data cap only raised priorities are taken, and the count outlives a restart.
package dial
