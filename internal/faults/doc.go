// Package faults holds only tests. Each runs the real binary on real servers, and breaks something.
package faults
