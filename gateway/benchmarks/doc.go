// Package benchmarks measures the real binary beside its peers. It has only benchmarks, each meant to run
// once (-benchtime 1x) on an otherwise idle Linux machine; docs/performance.md has the commands and results.
package benchmarks
