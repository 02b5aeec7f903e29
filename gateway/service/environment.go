package service

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strings"
)

// EnvironmentFile holds the service's variables on Linux.
const EnvironmentFile = "/etc/layover/layover.env"

// Environment looks variables up as the service would, so that a configuration can be checked from a shell that has
// other ones. Outside Linux it is the caller's own environment.
func Environment() (lookUp func(name string) (string, bool), err error) {
	if runtime.GOOS != "linux" {
		return os.LookupEnv, nil
	}
	text, err := os.ReadFile(EnvironmentFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	variables := parseEnvironment(string(text))
	return func(name string) (string, bool) {
		value, found := variables[name]
		return value, found
	}, nil
}

// parseEnvironment reads the form that systemd and a shell agree on: NAME=value lines, with or without quotes.
func parseEnvironment(text string) map[string]string {
	variables := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, found := strings.Cut(strings.TrimSpace(line), "=")
		if !found || strings.HasPrefix(name, "#") {
			continue
		}
		if last := len(value) - 1; last > 0 && value[0] == value[last] && (value[0] == '"' || value[0] == '\'') {
			value = value[1:last]
		}
		variables[name] = value
	}
	return variables
}
