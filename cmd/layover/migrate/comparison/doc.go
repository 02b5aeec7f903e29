// Package comparison holds only tests. For each site in testdata they run a real Mosquitto, and the layover that
// "layover migrate" makes of its configuration, and give both the same clients.
//
// A site is a txtar archive of /etc/mosquitto, as it would be on a real machine. The test moves its paths into a scratch
// directory and its addresses to loopback, hashes its passwd files, and supplies certs/. The archive starts with:
//
//	topics A B ...   what every client publishes, on the site and at each upstream
//	differs WORDS    words of a note to review, if the site does not carry over whole
//
// A named difference excuses two things: a web page that is refused, if it is allowed_origins, and a retained topic, if it is
// that topic. All else must still be the same.
package comparison
