"""Records to events, and predictions to bytes.

Reading has three parts. A codec parses a record into a mapping. A schema, inferred once for each
input, says where an event's parts are and how they are spelled. A projector makes events of the
mappings, and has no state. `reader.Reader` joins the three.
"""
