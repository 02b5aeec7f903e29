package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

type section struct {
	name     string
	repeated bool
	keys     []string
}

// sections lists every key. The first is the top of the file.
var sections = []section{
	{"", false, []string{"data_dir", "trust_clock", "sys_interval"}},
	{"listener", true, slices.Concat([]string{"url", "allow_anonymous", "password_file", "acl_file", "allowed_origins"}, listenerTLSKeys)},
	{"auth", false, []string{"password_file", "acl_file", "whole_level_patterns"}},
	{"office", false, []string{"prefix"}},
	{"upstream", true, slices.Concat([]string{
		"name", "url", "username", "password", "password_file", "ca_file", "cert_file", "key_file", "alpn", "server_name", "pin", "proxy",
		"concurrency", "max_attempts", "rate_limit", "data_cap", "billing_day", "interface", "dns", "standby_for", "dial_every",
	}, keysOfKinds())},
	{"route", true, []string{
		"topic", "direction", "upstream", "lane", "priority", "keep", "ttl", "rewrite", "stamp", "measurement", "tags",
		"continue", "sample", "on_change", "deadband",
	}},
	{"queue", false, []string{"max_size", "when_full", "max_ack_delay"}},
	{"limits", false, limitKeys},
	{"admin", false, []string{"listen"}},
}

func (s section) heading() string {
	if s.repeated {
		return "[[" + s.name + "]]"
	}
	return "[" + s.name + "]"
}

func (s section) where() string {
	if s.name == "" {
		return "at the top of the file"
	}
	return "under " + s.heading()
}

// checkKeys runs before any value is read, since a misspelt key explains a missing one.
func (t table) checkKeys() {
	top := sections[0]
	for _, s := range sections[1:] {
		top.keys = append(slices.Clip(top.keys), s.name)
	}
	t.checkKeysOf(top)
	for _, s := range sections[1:] {
		switch {
		case !t.has(s.name):
		case !s.repeated && t.table(s.name).values != nil:
			t.table(s.name).checkKeysOf(s)
		case s.repeated && t.tables(s.name) != nil:
			for _, entry := range t.tables(s.name) {
				entry.checkKeysOf(s)
			}
		default:
			t.fail(s.name, "%s must be written as %s, on a line of its own, with its keys below it", s.name, s.heading())
		}
	}
}

func (t table) checkKeysOf(s section) {
	for _, key := range t.keysInOrder() {
		if !slices.Contains(s.keys, key) {
			t.fail(key, "unknown key %.60q %s; %s", key, s.where(), s.advice(key))
			return
		}
	}
}

func (t table) keysInOrder() []string {
	return slices.SortedFunc(maps.Keys(t.values), func(a, b string) int {
		return cmp.Compare(t.doc.offsets[t.at.key(a)], t.doc.offsets[t.at.key(b)])
	})
}

// advice suggests a fix for an unknown key: the section where it belongs, or else the most similar key of this section.
func (s section) advice(key string) string {
	var belongs []string
	for _, other := range sections {
		if slices.Contains(other.keys, key) {
			belongs = append(belongs, other.where())
		}
	}
	if len(belongs) > 0 {
		return "it belongs " + strings.Join(belongs, " or ")
	}
	key = strings.ToLower(key[:min(len(key), 60)])
	nearest := slices.MinFunc(s.keys, func(a, b string) int { return cmp.Compare(editDistance(key, a), editDistance(key, b)) })
	if editDistance(key, nearest) > max(2, len(nearest)/2) {
		return fmt.Sprintf("the nearest is %q, and the keys here are %s", nearest, strings.Join(s.keys, ", "))
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// editDistance counts the bytes to insert, delete or replace to get from a to b. A prefix of b counts as close, since
// it may be a key that was cut short.
func editDistance(a, b string) int {
	if len(a) > 3 && strings.HasPrefix(b, a) && a != b {
		return 2
	}
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
