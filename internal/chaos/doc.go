// Package chaos holds only tests. A shop trades on three daemons while faults strike at random, and
// afterwards check.sql looks for broken promises. `make chaos` runs it at length.
package chaos
