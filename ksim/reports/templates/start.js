// Brings the page to life. The timeline comes after the first screen has been drawn.

document.querySelectorAll(".table").forEach(enliven);
for (const figure of document.querySelectorAll(".chart")) new Plot(figure, JSON.parse(figure.textContent)).draw();
setTimeout(() => {
  if (byId("timeline")) new Timeline(JSON.parse(byId("timeline-data").textContent));
  document.body.dataset.ready = "true";
});
