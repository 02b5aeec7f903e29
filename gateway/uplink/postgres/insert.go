package postgres

import (
	"fmt"
	"strings"
)

// insert gives the one statement that stores the rows, with an array for each column. Unlike COPY it can skip repeats, and
// unlike VALUES it has no limit on rows. The table must have a column for each tag (see takes).
func (t *table) insert(rows []row, tags []string) (statement string, parameters [][]byte) {
	var names, values, arrays []string
	buffer := make([]byte, 0, encodedSize(rows))
	add := func(name, value string, of elementType, a array) {
		names, parameters, buffer = append(names, name), append(parameters, a), a
		values, arrays = append(values, value), append(arrays, fmt.Sprintf("$%d::%s[]", len(parameters), of.name))
	}
	for _, own := range ownColumns {
		if !t.writes(own.name) {
			continue
		}
		a := newArray(buffer, own.element, len(rows))
		for i := range rows {
			own.add(&a, &rows[i], t)
		}
		value := "r." + own.name
		switch own.name {
		case "value":
			value = "convert_from(substr(r.payload, r.value), 'UTF8')::" + t.Columns[own.name].Type
		case "properties":
			value += "::" + t.Columns[own.name].Type
		}
		add(own.name, value, own.element, a)
	}
	for _, name := range tags {
		if !t.writes(name) {
			continue
		}
		a := newArray(buffer, textType, len(rows))
		for i := range rows {
			if value, found := rows[i].tag(name); found {
				a.addText(value)
			} else {
				a.addNull()
			}
		}
		add(name, "r."+quote(name)+"::"+t.Columns[name].Type, textType, a)
	}

	conflict := "ON CONFLICT"
	if t.namesKey() {
		conflict += " (" + columnList(t.key.Columns...) + ")"
	}
	return fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM unnest(%s) AS r (%[2]s) %[5]s DO NOTHING",
		t.Name, columnList(names...), strings.Join(values, ", "), strings.Join(arrays, ", "), conflict), parameters
}

// encodedSize is about what all the arrays take.
func encodedSize(rows []row) (size int) {
	const headers, fixedPerRow, perTag = 512, 64, 4
	for i := range rows {
		r := &rows[i]
		size += fixedPerRow + len(r.id) + len(r.topic) + len(r.payload) + len(r.properties)
		for _, tag := range r.tags {
			size += perTag + len(tag.Value)
		}
	}
	return headers + size
}
