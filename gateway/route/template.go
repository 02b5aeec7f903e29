package route

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type partKind uint8

const (
	literalPart partKind = iota
	topicPart
	clientPart
	levelPart // one level of the topic
	tailPart  // a level and all after it
)

type part struct {
	kind  partKind
	text  string
	level int // counted from one
}

// template makes a lane, a topic, a measurement or a tag from a message.
type template []part

var (
	templateToken    = regexp.MustCompile(`\{[^{}]*\}|[{}]|[^{}]+`)
	levelPlaceholder = regexp.MustCompile(`^\{([1-9][0-9]?)(\.\.)?\}$`)
)

func parseTemplate(text string) (template, error) {
	if text == "{topic}" {
		return nil, nil
	}
	return parseParts(text)
}

func parseParts(text string) (template, error) {
	var t template
	for _, token := range templateToken.FindAllString(text, -1) {
		p := part{text: token}
		switch level := levelPlaceholder.FindStringSubmatch(token); {
		case token == "{topic}":
			p.kind = topicPart
		case token == "{client}":
			p.kind = clientPart
		case level != nil:
			p.level, _ = strconv.Atoi(level[1]) // one or two digits
			p.kind = levelPart
			if level[2] != "" {
				p.kind = tailPart
			}
		case strings.ContainsAny(token, "{}"):
			return nil, fmt.Errorf("%q is not a placeholder", token)
		}
		t = append(t, p)
	}
	return t, nil
}

func (t template) has(kind partKind) bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.kind == kind })
}

func (t template) usesLevel(level int) bool {
	return slices.ContainsFunc(t, func(p part) bool { return p.level == level })
}

// deepest is the highest level that the template names.
func (t template) deepest() int {
	deepest := 0
	for _, p := range t {
		deepest = max(deepest, p.level)
	}
	return deepest
}

// expand fills in the template of a lane or a topic. Neither may be empty, so an empty result is replaced by the message's
// topic.
func (t template) expand(p Publish) string { return cmp.Or(t.fill(p), p.Topic) }

// fill fills the template in. A level that the topic lacks is empty.
func (t template) fill(p Publish) (text string) {
	if len(t) == 1 {
		text, _ = t[0].value(p)
	} else if len(t) > 1 {
		out := make([]byte, 0, 128)
		for _, part := range t {
			value, present := part.value(p)
			// Drop the slash before a tail that the topic lacks. The filter "a/#" matches the topic "a", and "b/{2..}"
			// should turn that topic into "b", not "b/".
			if part.kind == tailPart && !present && len(out) > 0 && out[len(out)-1] == '/' {
				out = out[:len(out)-1]
			}
			out = append(out, value...)
		}
		text = string(out)
	}
	return text
}

func (part part) value(p Publish) (value string, present bool) {
	switch part.kind {
	case literalPart:
		return part.text, true
	case topicPart:
		return p.Topic, true
	case clientPart:
		return p.ClientID, true
	}
	value = p.Topic
	for range part.level - 1 {
		_, value, present = strings.Cut(value, "/")
		if !present {
			return "", false
		}
	}
	if part.kind == levelPart {
		value, _, _ = strings.Cut(value, "/")
	}
	return value, true
}

// TopicTemplate makes text from the levels of a topic. It serves configuration keys of an upstream that take placeholders.
type TopicTemplate struct{ parts template }

// ParseTopicTemplate takes the placeholders of a route, except {client}, which is not stored with a message.
func ParseTopicTemplate(text string) (TopicTemplate, error) {
	parts, err := parseParts(text)
	if err == nil && parts.has(clientPart) {
		err = errors.New("{client} is not known once a message is queued")
	}
	return TopicTemplate{parts}, err
}

// Fill fills the template in. A level that the topic lacks is empty.
func (t TopicTemplate) Fill(topic string) string { return t.parts.fill(Publish{Topic: topic}) }

// Literal returns the template's text without its placeholders. fixed is true if it has no placeholders.
func (t TopicTemplate) Literal() (text string, fixed bool) {
	fixed = true
	for _, p := range t.parts {
		if p.kind == literalPart {
			text += p.text
		} else {
			fixed = false
		}
	}
	return text, fixed
}
