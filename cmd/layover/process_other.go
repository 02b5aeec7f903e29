//go:build !linux

package main

// keepRootCapabilities needs Linux's capabilities. Elsewhere the gateway has only the rights of the data's owner.
func keepRootCapabilities() error { return nil }

// hideSecretArguments needs Linux's layout of the command line.
func hideSecretArguments() {}

// releaseProgramPages needs Linux's list of a process's mappings.
func releaseProgramPages() {}
