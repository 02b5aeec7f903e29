package postgres

import (
	"slices"
	"strings"
)

// ownColumn is a column that layover fills in for every message.
type ownColumn struct {
	name string
	// types are the types that the column may have, as the server names them. layover creates it with the first.
	types    []string
	nullable bool
	// optional says that a table of the user's may lack it.
	optional bool

	// element is the type in which the values travel, and add puts a row's value in the array.
	element elementType
	add     func(a *array, r *row, t *table)
}

var (
	textTypes = []string{"text", "character varying"}
	jsonTypes = []string{"jsonb", "json"}
	boolTypes = []string{"boolean"}
)

var ownColumns = []ownColumn{
	{name: "id", types: textTypes, optional: true, element: textType, add: func(a *array, r *row, _ *table) { a.addText(r.id) }},
	{name: "time", types: []string{"timestamp with time zone"}, element: timeType, add: func(a *array, r *row, _ *table) { a.addTime(r.time) }},
	{name: "topic", types: textTypes, element: textType, add: func(a *array, r *row, _ *table) { a.addText(r.topic) }},
	{name: "payload", types: []string{"bytea"}, element: bytesType, add: func(a *array, r *row, _ *table) { a.addBytes(r.payload) }},
	{name: "value", types: jsonTypes, nullable: true, optional: true, element: smallintType, add: addJSONStart},
	{name: "time_uncertain", types: boolTypes, element: boolType, add: func(a *array, r *row, _ *table) { a.addBool(r.uncertain) }},
	{name: "retained", types: boolTypes, optional: true, element: boolType, add: func(a *array, r *row, _ *table) { a.addBool(r.retained) }},
	{name: "properties", types: jsonTypes, nullable: true, optional: true, element: textType, add: addProperties},
	{name: "hash", types: []string{"uuid"}, element: uuidType, add: func(a *array, r *row, _ *table) { a.addBytes(r.hash[:]) }},
}

// addJSONStart adds the position at which the payload's JSON starts, counted from one, or null if the payload cannot be
// stored as JSON. The server cuts the value column out of the payload, so the bytes cross the link only once.
func addJSONStart(a *array, r *row, t *table) {
	if offset, ok := jsonStart(r.payload, t.Encoding); ok {
		a.addSmallint(uint16(offset + 1))
	} else {
		a.addNull()
	}
}

func addProperties(a *array, r *row, _ *table) {
	if r.properties == nil {
		a.addNull()
	} else {
		a.addBytes(r.properties)
	}
}

// systemColumns are in every table.
var systemColumns = []string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// reservedNames are those that no tag may have.
func reservedNames() (names []string) {
	for _, own := range ownColumns {
		names = append(names, own.name)
	}
	return append(names, systemColumns...)
}

func isReserved(name string) bool {
	return slices.Contains(systemColumns, name) || slices.ContainsFunc(ownColumns, func(own ownColumn) bool { return own.name == name })
}

// quote makes a name fit to stand in SQL.
func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// columnList quotes the names that are not layover's own, and joins them.
func columnList(names ...string) string {
	quoted := slices.Clone(names)
	for i, name := range names {
		if !isReserved(name) {
			quoted[i] = quote(name)
		}
	}
	return strings.Join(quoted, ", ")
}
