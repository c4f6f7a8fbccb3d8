// Localization of the interface. The English text is the key of its Japanese translation.
import { JAPANESE } from "./japanese.js";

let currentLanguage = localStorage.getItem("language") ?? (navigator.language.startsWith("ja") ? "ja" : "en");
document.documentElement.lang = currentLanguage;

/** Returns the language of the interface, "en" or "ja". */
export const getLanguage = () => currentLanguage;

/** Sets the language of the interface and stores it in localStorage. */
export function setLanguage(languageCode) {
  currentLanguage = document.documentElement.lang = languageCode;
  localStorage.setItem("language", languageCode);
}

/** Text that is translated when rendered, so that the language can change without a reload. */
export class Message {
  constructor(english, values) {
    this.english = english;
    this.values = values;
  }

  toString() {
    const template = (currentLanguage === "ja" && JAPANESE.get(this.english)) || this.english;
    return this.values
      ? template.replace(/\{(\w+)\}/g, (_, name) => this.values[name].toLocaleString(currentLanguage))
      : template;
  }
}

/** Creates a Message. `values` fill the {placeholders} in `english`. */
export const createMessage = (english, values) => new Message(english, values);
