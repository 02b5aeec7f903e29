package mqtttest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// Resolver answers DNS queries from a function, over no socket at all. The function gives a name's IPv4
// address, or the zero address for "no such name". To hang, it waits for its context.
func Resolver(lookUp func(ctx context.Context, name string) netip.Addr) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		near, far := net.Pipe()
		go answerQuery(ctx, far, lookUp)
		return near, nil
	}}
}

func answerQuery(ctx context.Context, conn net.Conn, lookUp func(context.Context, string) netip.Addr) {
	defer conn.Close()
	var length uint16
	if binary.Read(conn, binary.BigEndian, &length) != nil {
		return
	}
	query := make([]byte, length)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	reply := AnswerQuery(query, func(name string) netip.Addr { return lookUp(ctx, name) })
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

// AnswerQuery gives the reply to a DNS query, from a function like that of Resolver. It is empty if the query is malformed.
func AnswerQuery(query []byte, lookUp func(name string) netip.Addr) []byte {
	var message dnsmessage.Message
	if message.Unpack(query) != nil {
		return nil
	}
	question := message.Questions[0]
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	if address := lookUp(strings.TrimSuffix(question.Name.String(), ".")); !address.IsValid() {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: 3600},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	reply, _ := message.Pack()
	return reply
}
