// Package auth reads Mosquitto's password and ACL files, and writes the former.
//
// Its promises:
//
//   - A file means what it means to Mosquitto, however it was saved. A line that cannot be understood is an
//     error with its number, never a rule that is quietly left out.
//   - No error holds a password or a hash.
//   - Wrong passwords take at most half the processors' time, and hashing one Argon2 buffer, however many clients
//     wait. One user name takes only one place in the queue for hashing.
//   - A right password is hashed once, for as long as its line in the file and the Checker or its Memory last.
//   - Refusing an unknown user takes the same work as refusing a wrong password.
//   - A wrong password costs a whole hash before the same host learns anything of its next try for that user.
//
// Checker, Passwords, ACL and Rights are safe for concurrent use. To pick up a changed file, load it again.
package auth
