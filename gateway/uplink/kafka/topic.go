package kafka

import (
	"errors"
	"fmt"
	"strings"

	"layover/gateway/route"
)

const (
	defaultTopic   = "layover"
	maxTopicLength = 249
)

// Topic chooses each message's Kafka topic. The zero value always gives defaultTopic.
type Topic struct {
	name     string               // if it is the same for every message
	template *route.TopicTemplate // otherwise
}

// ParseTopic takes a name, which may have placeholders for the levels of the MQTT topic.
func ParseTopic(text string) (Topic, error) {
	template, err := route.ParseTopicTemplate(text)
	if err != nil {
		return Topic{}, fmt.Errorf(`%w; use a level of the MQTT topic, as in "plant.{2}"`, err)
	}
	literal, fixed := template.Literal()
	switch {
	case strings.ContainsFunc(literal, isForbidden):
		return Topic{}, errors.New(`a Kafka topic has only ASCII letters, digits, dots, dashes and underscores, such as "plant.{2}"`)
	case fixed:
		return Topic{name: literal}, checkName(literal)
	}
	return Topic{template: &template}, nil
}

// fixed gives the name, if every message has the same.
func (t Topic) fixed() (name string, ok bool) {
	if t.template == nil && t.name == "" {
		return defaultTopic, true
	}
	return t.name, t.template == nil
}

// of gives the Kafka topic for an MQTT topic. A slash becomes a dot, and any other character that Kafka forbids becomes an
// underscore.
func (t Topic) of(mqttTopic string) (string, error) {
	if name, ok := t.fixed(); ok {
		return name, nil
	}
	name := strings.Map(func(r rune) rune {
		switch {
		case r == '/':
			return '.'
		case isForbidden(r):
			return '_'
		}
		return r
	}, t.template.Fill(mqttTopic))
	return name, checkName(name)
}

func isForbidden(r rune) bool {
	allowed := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' || r == '_'
	return !allowed
}

// checkName judges a name that has no forbidden character.
func checkName(name string) error {
	switch {
	case name == "", name == ".", name == "..":
		return fmt.Errorf("a Kafka topic cannot have this name: %q", name)
	case len(name) > maxTopicLength:
		return fmt.Errorf("a Kafka topic's name has at most %d characters: this one has %d", maxTopicLength, len(name))
	case strings.HasPrefix(name, "__"):
		return fmt.Errorf("names that start with two underscores are Kafka's own: %q", name)
	}
	return nil
}
