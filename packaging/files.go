// Package packaging holds the files that the packages ship and that "layover service install" writes, so that both
// use one text. The release build is the script beside it.
package packaging

import _ "embed" // for the directives below

// The service definitions name the package's paths, each in quotes, for an installer to replace.
var (
	//go:embed layover.service
	SystemdUnit string
	//go:embed layover.openrc
	OpenRCScript string
	//go:embed layover.procd
	ProcdScript string
)

// SampleConfig is a commented configuration that listens on loopback and has no upstream.
//
//go:embed layover.toml
var SampleConfig string
