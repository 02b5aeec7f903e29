package wire

// UserProperty is a name with a value. A name may come more than once, and order matters.
type UserProperty struct {
	Key, Value string
}

// MessageProperties are the MQTT 5 properties that travel with a message from publisher to subscriber.
// Expiry, topic alias and subscription ids are not among them, since each hop sets its own.
type MessageProperties struct {
	// PayloadFormat is nil if the publisher gave none, and points to 1 for UTF-8 text.
	PayloadFormat   *byte
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	User            []UserProperty
}

// Encode gives the properties as they stand in a packet, without the length before them.
func (m MessageProperties) Encode() []byte { return m.Append(nil) }

// Append is Encode at the end of dst.
func (m MessageProperties) Append(dst []byte) []byte {
	block := propertyBlock(dst)
	if m.PayloadFormat != nil {
		block = append(block, idPayloadFormat, *m.PayloadFormat)
	}
	block = block.string(idContentType, m.ContentType).string(idResponseTopic, m.ResponseTopic)
	if m.CorrelationData != nil {
		block = appendField(append(block, idCorrelationData), m.CorrelationData)
	}
	for _, user := range m.User {
		block = appendField(appendField(append(block, idUserProperty), user.Key), user.Value)
	}
	return block
}

// DecodeMessageProperties is the reverse of Encode. CorrelationData points into encoded.
func DecodeMessageProperties(encoded []byte) (MessageProperties, error) {
	var m MessageProperties
	d := newDecoder(Header{Type: PUBLISH}, encoded, V5)
	d.eachProperty(inMessage, func(p property) {
		switch p.id {
		case idPayloadFormat:
			m.PayloadFormat = new(byte(p.number))
		case idContentType:
			m.ContentType = string(p.data)
		case idResponseTopic:
			m.ResponseTopic = string(p.data)
		case idCorrelationData:
			m.CorrelationData = p.data
		case idUserProperty:
			m.User = append(m.User, UserProperty{Key: string(p.name), Value: string(p.data)})
		}
	})
	return m, d.finish()
}

// FindUserProperty returns the first value under a key in encoded message properties.
func FindUserProperty(encoded []byte, key string) (value string, found bool) {
	d := decoder{rest: encoded}
	d.eachProperty(inMessage, func(p property) {
		if !found && p.id == idUserProperty && string(p.name) == key {
			value, found = string(p.data), true
		}
	})
	return value, found
}

// messagePart extracts the MessageProperties, still encoded, from a property block that has already been validated.
func messagePart(block []byte) (encoded []byte) {
	d := decoder{header: Header{Type: PUBLISH}, rest: block}
	d.eachProperty(inPublish|inWill, func(p property) {
		if inMessage.has(p.id) {
			encoded = append(encoded, p.raw...)
		}
	})
	return encoded
}
