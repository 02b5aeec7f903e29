// Package benchmarks measures the real binary beside its peers. Each benchmark is meant to run
// once (-benchtime 1x) on an otherwise idle Linux machine; docs/performance.md has the commands and results.
package benchmarks
