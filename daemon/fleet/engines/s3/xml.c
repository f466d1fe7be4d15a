#include "daemon/fleet/engines/s3/xml.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"

/* Returns what follows the next opening tag, or NULL. */
static const char *element_find(const char *xml, const char *element) {
    size_t length = strlen(element);

    while ((xml = strchr(xml, '<'))) {
        xml++;
        if (strncmp(xml, element, length) == 0 && xml[length] && strchr("> \t\r\n", xml[length])) {
            xml = strchr(xml, '>');
            return xml ? xml + 1 : NULL;
        }
    }
    return NULL;
}

/* Reads what follows an '&'. Returns 0 for anything but an ASCII character. */
static char entity_decode(const char **xml) {
    static const struct {
        const char *name;
        char character;
    } entities[] = {{"amp;", '&'}, {"lt;", '<'}, {"gt;", '>'}, {"quot;", '"'}, {"apos;", '\''}};
    const char *name = *xml;
    char *end;

    for (size_t i = 0; i < COUNT_OF(entities); i++) {
        if (strncmp(name, entities[i].name, strlen(entities[i].name)) == 0) {
            *xml += strlen(entities[i].name);
            return entities[i].character;
        }
    }
    if (name[0] != '#')
        return 0;
    unsigned long code = name[1] == 'x' ? strtoul(name + 2, &end, 16) : strtoul(name + 1, &end, 10);
    if (*end != ';' || code > 127)
        return 0;
    *xml = end + 1;
    return (char)code;
}

static bool text_decode(const char *xml, char *text, size_t capacity) {
    size_t used = 0;

    while (*xml != '<') {
        char character = *xml++;
        if (character == '&')
            character = entity_decode(&xml);
        if (!character || used + 1 >= capacity)
            return false;
        text[used++] = character;
    }
    text[used] = '\0';
    return xml[1] == '/' && text_is_clean(text);
}

const char *xml_next(const char *xml, const char *element, char *text, size_t capacity) {
    while ((xml = element_find(xml, element)))
        if (text_decode(xml, text, capacity))
            return xml;
    text[0] = '\0';
    return NULL;
}

bool xml_has(const char *xml, const char *element) {
    return element_find(xml, element);
}
