(field_definition property: (property_identifier) @name) @definition.variable
(formal_parameters [(identifier) (rest_pattern) (object_pattern) (array_pattern)] @parameter)
(formal_parameters (assignment_pattern left: (_) @parameter right: (_) @default))
(class_heritage (expression) @base)
(field_definition property: [(computed_property_name) (string) (number)] @unlisted.variable)
