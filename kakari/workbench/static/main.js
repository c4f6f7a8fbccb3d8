// The entry point: assembles the page.
import { createButton } from "./controls.js";
import { createDivider } from "./divider.js";
import { createElement, retranslatePage, setChildren } from "./dom.js";
import { mountEditor } from "./editor/pane.js";
import { emitEvent, subscribeToEvent } from "./events.js";
import { getLanguage, setLanguage } from "./i18n.js";
import { changesPanel } from "./panels/changes.js";
import { collocationsPanel } from "./panels/collocations.js";
import { errorsPanel } from "./panels/errors.js";
import { growthPanel } from "./panels/growth.js";
import { ruleStatisticsPanel } from "./panels/rule-statistics.js";
import { searchPanel } from "./panels/search.js";
import { sentencePanel } from "./panels/sentence.js";
import { project, startPolling } from "./project.js";

const getElement = (id) => document.getElementById(id);

function mountHeader(header) {
  const projectName = createElement("span", { class: "project" });
  const languageButtons = createElement("span", { class: "segments" });
  const selectLanguage = (languageCode) => {
    setLanguage(languageCode);
    retranslatePage();
    renderLanguageButtons();
    emitEvent("language");
  };
  const renderLanguageButtons = () =>
    setChildren(
      languageButtons,
      Object.entries({ ja: "日本語", en: "English" }).map(([languageCode, label]) =>
        createButton(label, () => selectLanguage(languageCode), {
          lang: languageCode,
          "aria-pressed": String(languageCode === getLanguage()),
        }),
      ),
    );
  renderLanguageButtons();
  setChildren(
    header,
    createElement("img", { src: "/static/icon.svg", alt: "", width: 22 }),
    createElement("h1", null, "Kakari"),
    projectName,
    languageButtons,
  );
  subscribeToEvent("files", () => {
    setChildren(projectName, project.name);
    document.title = `${project.name} – Kakari`;
  });
}

/** A panel is {name, title, element}, with an optional `badge` for its tab and an `onShow` callback. */
function mountPanels(panels) {
  const tabs = panels.map((panel) =>
    createButton([panel.title, panel.badge], () => showPanel(panel), {
      role: "tab",
      id: `tab-${panel.name}`,
      "aria-controls": panel.name,
    }),
  );
  const scrollTopByPanel = new Map();
  let activePanel;
  function showPanel(selectedPanel) {
    scrollTopByPanel.set(activePanel, getElement("panels").scrollTop);
    activePanel = selectedPanel;
    panels.forEach((panel, index) => {
      panel.element.hidden = panel !== selectedPanel;
      tabs[index].setAttribute("aria-selected", panel === selectedPanel);
    });
    getElement("panels").scrollTop = scrollTopByPanel.get(selectedPanel) ?? 0;
    selectedPanel.onShow?.();
  }
  for (const { element, name } of panels) Object.assign(element, { id: name, role: "tabpanel" });
  setChildren(getElement("tabs"), tabs);
  setChildren(
    getElement("panels"),
    panels.map(({ element }) => element),
  );
  showPanel(panels[0]);
  subscribeToEvent("show sentence", () => {
    showPanel(panels[0]);
    getElement("panels").scrollTop = 0;
  });
}

mountHeader(getElement("top"));
getElement("editing").after(createDivider());
mountEditor(getElement("editing"));
mountPanels([
  sentencePanel,
  changesPanel,
  ruleStatisticsPanel,
  errorsPanel,
  growthPanel,
  searchPanel,
  collocationsPanel,
]);
startPolling();
